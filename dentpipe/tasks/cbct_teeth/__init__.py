"""CBCT tooth model: panorama reconstruction, detection, numbering and 3D instance segmentation."""
