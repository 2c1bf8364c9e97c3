"""Private. What any process of a job needs: /opt/ml, events, exit codes, signals, files and S3."""
