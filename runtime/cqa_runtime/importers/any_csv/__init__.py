"""Any CSV with a row per answer or per ticket."""
