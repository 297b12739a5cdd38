"""Where a folder is: on a disk, on an SFTP server or in an S3 bucket."""
