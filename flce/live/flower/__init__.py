"""A live federation on Flower's SuperLink. Only these modules of `flce.live` import Flower."""
