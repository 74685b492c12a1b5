"""What any program needs: logs, files, threads and errors."""
