"""What `import linkwork` offers."""
