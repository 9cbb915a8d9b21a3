from archdiff.generators.draw import Draw
from archdiff.generators.focus import Focus
from archdiff.generators.steering import Steering

BASE = Focus(max_opset=21)


def run(steering, count, steer=True, family="random"):
    drawn = []
    for index in range(count):
        model = Draw(family, steering.focus(index, BASE) if steer else BASE, str(index)).model()
        steering.observe(model)
        drawn.append({node.op for node in model.graph.nodes})
    return drawn


def test_steering_reaches_more_than_chance():
    steered, blind = Steering(1), Steering(1)
    run(steered, 400)
    run(blind, 400, steer=False)
    for kind in ("dtypes", "attributes", "pairs"):
        assert len(steered.coverage()[kind]) > len(blind.coverage()[kind]), kind


def test_the_same_calls_give_the_same_models():
    assert run(Steering(3), 30) == run(Steering(3), 30) != run(Steering(4), 30)


def test_a_found_fault_gets_less_of_the_budget_but_some():
    damped = Steering(1)
    damped.found(["Mul"])
    before, after = (sum("Mul" in ops for ops in run(each, 250, family="fusion")) for each in (Steering(1), damped))
    assert 0 < after < before / 3


def test_a_misread_encoding_gets_less_of_the_budget_but_some():
    def sparse_models(focus):
        models = filter(None, (Draw("batchnorm-first", focus, str(index)).model() for index in range(400)))
        return sum(any(each.encoding == "sparse" for each in model.graph.constants) for model in models)

    assert 0 < sparse_models(Focus(damped=frozenset([frozenset(["sparse"])]))) < sparse_models(Focus()) / 3


def test_the_list_of_faults_is_bounded():
    steering = Steering(0)
    for index in range(1000):
        steering.found([f"Op{index}"])
    assert len(steering.focus(0, BASE).damped) <= 64


def test_a_focus_gets_its_chain_dtype_and_attribute():
    focus = Focus(chain=("Gemm", "Tanh"), dtype="float64", attribute="transB")
    drawn = [Draw("random", focus, str(index)).model() for index in range(20)]
    assert all(model.graph.nodes[0].op == "Gemm" and model.values["t0"].dtype == "float64" for model in drawn)
    assert sum("transB" in model.graph.nodes[0].attrs for model in drawn) >= 16
    assert sum([node.op for node in model.graph.nodes[:2]] == ["Gemm", "Tanh"] for model in drawn) >= 16
