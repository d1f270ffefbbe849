"""Reads ClassAd expressions: their structure, and what a job's or a site's policy does to a held job.

Whatever here takes an ad evaluates what a job's owner wrote, so in the controller only a worker may call it.
"""
