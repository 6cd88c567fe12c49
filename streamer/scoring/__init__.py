"""The scoring stage: the model, and the linking methods that apply it to candidate pairs."""
