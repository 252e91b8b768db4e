"""The saved model, its edits and its export."""
