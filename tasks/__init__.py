"""The stages of a build: plain functions from stored files to stored files."""
