"""The `caries` task: lesion segmentation in 2D X-rays."""
