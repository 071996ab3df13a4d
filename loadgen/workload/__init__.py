"""What to call: mixes, flows, arguments, data and expectations."""
