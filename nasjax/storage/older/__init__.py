"""All that is known of the formats before today's. Their files are converted as they are opened."""
