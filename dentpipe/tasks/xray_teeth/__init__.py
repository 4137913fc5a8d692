"""The `xray-teeth` task: tooth segmentation and numbering in 2D X-rays."""
