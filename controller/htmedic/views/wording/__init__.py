"""The one place where codes and figures become words. Nothing reads these words back."""
