"""The stores: MongoDB and S3, or the embedded store.

ports.py says what every store must do, and connect.py picks the ones that the settings name.
"""
