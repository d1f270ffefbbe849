"""The digests that tell owners, by SMTP, what happened to their jobs."""
