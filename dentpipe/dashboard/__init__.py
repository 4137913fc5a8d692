"""The web dashboard and the HTML report: figures on the warehouse, and the review of results."""
