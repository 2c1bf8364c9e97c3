"""Private. Recognises secrets, hides them, and reads them from environment variables."""
