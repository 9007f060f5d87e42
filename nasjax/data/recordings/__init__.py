"""Sound and sensors' logs, from files as tools save them to examples of one rate and length."""
