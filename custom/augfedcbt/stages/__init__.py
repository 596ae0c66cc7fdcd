"""The stages that analyses are made of, each with its site half and its server half."""
