"""Amazon SQS and SNS. Like a third party's transport, it uses only Postroad's public names."""
