"""All that knows Dynamo or Inductor."""
