"""The second pass: joining annotations to their images, and writing shards."""
