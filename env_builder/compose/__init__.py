"""Turn the compose files of several repos into one sealed, throwaway stack."""
