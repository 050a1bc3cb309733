"""pycocotools' API, answered from a store."""
