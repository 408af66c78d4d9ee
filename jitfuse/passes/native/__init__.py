"""The passes that find something quicker than a routine of the runtime."""
