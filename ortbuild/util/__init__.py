"""What every stage needs: errors, files, processes, downloads, the cache and reporting."""
