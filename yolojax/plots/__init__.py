"""Pictures of detections and scores."""
