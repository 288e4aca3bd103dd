"""Each kernel, written once against the builder, with the packer of its weights."""
