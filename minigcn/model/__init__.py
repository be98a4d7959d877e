"""A fitted model: fitting it, predicting with it, saving it and exporting it."""
