import json
import random
import shutil

import cellmech as cm
from cellmech.engine.backends.models import checksum


def test_any_one_weight_or_rule_of_the_tokenizer_changes_the_checksum(folder_of, tmp_path):
    folder = shutil.copytree(folder_of("llama"), tmp_path / "model")
    model, choose = cm.load_model(folder), random.Random(0).randrange
    sums = [checksum(model)]
    model.tokenizer(["a", "b c"], padding=True, truncation=True, max_length=2)
    assert checksum(model) == checksum(cm.load_model(folder)) == sums[0]
    for weight in model.parameters():
        weight.data[tuple(choose(size) for size in weight.shape)] += 1e-3
        sums.append(checksum(model))
    rules = json.loads((folder / "tokenizer.json").read_text())
    rules["model"]["merges"].pop()
    (folder / "tokenizer.json").write_text(json.dumps(rules))
    sums.append(checksum(cm.load_model(folder)))
    assert len(set(sums)) == len(sums)
