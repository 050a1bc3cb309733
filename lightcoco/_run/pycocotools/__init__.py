"""What stands in for the contents of a pycocotools COCO object, and when."""
