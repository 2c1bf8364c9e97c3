"""Runs Intel Coach's presets: a stand-in holds their values, and we translate them."""
