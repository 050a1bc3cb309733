"""`lightcoco.share`: one rank builds, and the others map its result. Start with api.py, which has the flow.

call.py, digests.py, scope.py   what a call depends on, so that ranks can tell that theirs are the same call
meeting.py                      the folder in which one rank takes the build and the others wait for it
watch.py                        noticing, during the build, any reason why one build may not serve all ranks
effects.py, metadata.py         what the builder did to its process, which the other ranks repeat
whole.py, stream.py             writing a result of any type, and the items of a generator
inputs.py, unseen.py, kept.py   `cache=True`: what the builder read, and results that later jobs reuse
"""
