"""Private. The model folder, and acting with it. Uses neither Ray, torch, Gymnasium nor pickle."""
