"""Dense, padded and packed batches of images, and the one interface through which ops use them."""
