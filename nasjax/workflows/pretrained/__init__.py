"""The procedure for the sub-networks of a pretrained network."""
