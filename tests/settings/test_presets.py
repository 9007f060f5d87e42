from nasjax.settings.config import Plan
from nasjax.settings.presets import resolve

PLANNED = {"time_limit": 60, "plan": {"search_steps": 5}}


def test_a_plan_holds_only_for_its_own_settings():
    assert resolve(PLANNED, {"seed": 1}).plan.search_steps == 5
    assert resolve(PLANNED, {"time_limit": 600}).plan == resolve(PLANNED, {"final.steps": 7}).plan == Plan()


def test_a_recurrent_cell_defaults_to_text():
    assert resolve({"arch": "tanh relu~0"}).data == "ptb"
