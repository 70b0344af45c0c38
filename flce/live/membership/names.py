"""What a site may be called."""

SITE_NAME = r"^\w([\w .-]{0,78}\w)?$"
"""It is also the name of the site's files at the operator's."""
