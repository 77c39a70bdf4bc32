"""An expander in Python: grows the group with the fewest nodes, which spreads a cluster over its groups.

Build it from this folder:
    componentize-py -d ../../wit -w expander-plugin componentize app -o plugin.wasm
"""

from wit_world import exports
from wit_world.exports import expander, plugin
from wit_world.imports import round as current_round


class Plugin(exports.Plugin):
    def describe(self) -> plugin.Manifest:
        return plugin.Manifest(name="smallest-group", version="0.1.0", asks=[])

    def check_settings(self) -> None:
        """It has no settings."""


class Expander(exports.Expander):
    def choose(self, options: list[expander.ScaleOption]) -> expander.Choice:
        sizes = {group.name: group.size for group in current_round.groups()}
        smallest = min(options, key=lambda option: (sizes[option.group], -option.capacity.cpu_millis))
        print(f"chose {smallest.group}", flush=True)
        return expander.Choice_Keep(expander.Keep(ids=[smallest.id], note="the smallest group"))
