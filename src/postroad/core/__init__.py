"""Messages, declarations and policies. Nothing here does I/O."""
