import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode, checks

CHECKS = [
    checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


def test_generated_requests_get_only_documented_replies(serve, shop):
    client = serve(shop)
    schema = schemathesis.openapi.from_dict(client.ok("GET", "/openapi.json"))
    operations, succeeded = [result.ok() for result in schema.get_all_operations()], set()
    for operation in operations:
        id = client.chat()[-32:]  # a made-up one would never get past the 404
        cases = st.one_of([operation.as_strategy(generation_mode=own) for own in GenerationMode])

        @settings(max_examples=20, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
        @given(case=cases, id=st.just(id))
        def check(case, id):
            if "{id}" in case.path:
                case.path_parameters["id"] = id
            if case.call_and_validate(base_url=client.url, checks=CHECKS).status_code < 300:
                succeeded.add(case.operation.definition.raw["operationId"])

        check()
    assert len(operations) == 11 and {"caption", "add_turn", "create_conversation"} <= succeeded
