"""Reports: from run folders to statistics, figures and one HTML page."""
