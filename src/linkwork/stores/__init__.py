"""The stores behind their ports: MongoDB and S3, or the embedded store."""
