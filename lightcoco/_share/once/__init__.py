"""`lightcoco.share`: one rank builds, and the others map its result. api.py has the flow."""
