"""Classes of models, losses, and the settings that pair them."""
