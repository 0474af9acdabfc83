"""Three small lookups."""

import cellmech as cm

EXAMPLES = cm.generate(3, (2, 4), 4)
