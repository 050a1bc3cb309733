"""`lightcoco.share`: one rank builds, and the others map its result. Start with api.py, which has the flow.

inputs.py                       telling whether an input is the same as another rank's or job's
call.py, scope.py               before the build: what a call is given, so that ranks can tell that theirs are the same
meeting.py                      the folder in which one rank takes the build and the others wait for it
watch.py                        during the build: what it reads, and any reason why it may not serve all ranks
effects.py                      what it does to its process, which the other ranks repeat
whole.py, stream.py             after the build: writing a result of any type, and the items of a generator
kept.py, unseen.py              `cache=True`: results that later jobs reuse, and the further inputs that those need
"""
