"""P-values, anomaly flags and the drift alarm."""
