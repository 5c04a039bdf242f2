import msgspec
import pydantic

from tests.trees import plant


def test_every_result_is_data_to_msgspec_and_to_pydantic(root, host, workspace):
    plant(root, {"f": b"old"})
    tx = workspace.begin()
    document = tx.read("f")
    tx.write("f", document.text + "er")
    preview = tx.preview()
    assert "+older" in preview.diff
    results = [document, preview, tx.validate(), tx.commit(key="k"), workspace.outcome("k")]
    for result in [*results, host.server_status("full")]:
        kind, adapter = type(result), pydantic.TypeAdapter(type(result))
        assert msgspec.json.decode(msgspec.json.encode(result), type=kind) == result
        assert adapter.validate_json(adapter.dump_json(result)) == result
