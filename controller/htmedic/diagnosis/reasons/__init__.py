"""What the free text of a hold, a removal or an eviction says. `diagnosis/holds.py` weighs it with the code and the ad."""
