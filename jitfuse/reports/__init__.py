"""What jitfuse tells its users: explanations, profiles and their pages."""
