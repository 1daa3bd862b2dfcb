%% Checks settings and definitions with an install's own schemas and validators. It starts no broker.
%%
%% Its argument is the folder of the install's plugins. It reads one JSON object from standard
%% input, and prints one JSON object: `{}`, or the first problem with its `place` and `cause`.
-mode(compile).

main([Folder]) ->
    logger:set_primary_config(level, none),
    code:add_pathsz(filelib:wildcard(filename:join(Folder, "*/ebin"))),
    io:setopts([binary, {encoding, latin1}]),
    {ok, Line} = file:read_line(standard_io),
    #{<<"plugins">> := Plugins, <<"config">> := Config, <<"definitions">> := Definitions} =
        rabbit_json:decode(Line),
    Enabled = with_dependencies([rabbit | [binary_to_atom(Name) || Name <- Plugins]], []),
    Answer =
        try
            check_config(maps:to_list(Config), Enabled, Folder),
            check_definitions(Definitions, Enabled),
            #{}
        catch
            throw:{problem, Place, Cause} ->
                #{place => Place, cause => unicode:characters_to_binary(Cause)}
        end,
    file:write(standard_io, rabbit_json:encode(Answer)).

with_dependencies([], Found) ->
    Found;
with_dependencies([App | Rest], Found) ->
    _ = application:load(App),
    case {lists:member(App, Found), application:get_key(App, applications)} of
        {false, {ok, Needed}} -> with_dependencies(Needed ++ Rest, [App | Found]);
        _ -> with_dependencies(Rest, Found)
    end.

%% rabbitmq.conf

check_config([], _, _) ->
    ok;
check_config(Settings, Enabled, Folder) ->
    Files = lists:append([schemas(code:lib_dir(App)) || App <- Enabled]),
    Schema = cuttlefish_schema:files(lists:sort(Files)),
    [check_key(Key, Schema, Folder) || {Key, _} <- Settings],
    case refusal(Settings, Schema) of
        none ->
            ok;
        Cause ->
            %% Keys can depend on each other, so blame one only if it fails alone in the same way.
            Blamed = [Key || {Key, _} = Setting <- Settings, refusal([Setting], Schema) == Cause],
            throw({problem, [config | lists:sublist(Blamed, 1)], ["cannot load this: ", Cause]})
    end.

schemas(AppFolder) ->
    filelib:wildcard(filename:join(AppFolder, "priv/schema/*.schema")).

%% A broker reads the schema of every plugin, and so accepts and ignores a disabled one's keys.
check_key(Key, Schema, Folder) ->
    has_key(Key, Schema) orelse
        begin
            Owners = [
                hd(string:split(filename:basename(Plugin), "-"))
             || Plugin <- filelib:wildcard(filename:join(Folder, "rabbitmq_*")),
                Files <- [schemas(Plugin)],
                Files /= [],
                has_key(Key, cuttlefish_schema:files(Files))
            ],
            throw({problem, [config, Key], unknown_key(Key, Schema, Owners)})
        end.

unknown_key(_, _, [Owner | _]) ->
    ["ignores this key unless `plugins` lists ", Owner];
unknown_key(Key, {_, Mappings, _}, []) ->
    Known = [cuttlefish_variable:format(cuttlefish_mapping:variable(M)) || M <- Mappings],
    Written = lists:sublist(binary_to_list(Key), 100),
    {_, Nearest} = lists:min([{cuttlefish_util:levenshtein(Written, K), K} || K <- Known]),
    ["has no such key; did you mean '", Nearest, "'?"].

has_key(Key, {_, Mappings, _}) ->
    Variable = cuttlefish_variable:tokenize(binary_to_list(Key)),
    lists:any(
        fun(M) -> cuttlefish_variable:is_fuzzy_match(Variable, cuttlefish_mapping:variable(M)) end,
        Mappings
    ).

refusal(Settings, Schema) ->
    Text = iolist_to_binary([[Key, " = ", Value, "\n"] || {Key, Value} <- Settings]),
    case cuttlefish_generator:map(Schema, conf_parse:parse(Text)) of
        {error, _, {errorlist, Errors}} ->
            lists:join("; ", lists:reverse(lists:map(fun cuttlefish_error:xlate/1, Errors)));
        _ ->
            none
    end.

%% Definitions

check_definitions(Definitions, _) when map_size(Definitions) == 0 ->
    ok;
check_definitions(Definitions, Enabled) ->
    register_types(Enabled),
    Checks = [
        {<<"policies">>, fun check_policy/1},
        {<<"exchanges">>, fun check_exchange/1},
        {<<"parameters">>, fun check_parameter/1},
        {<<"queues">>, fun check_queue/1}
    ],
    [
        throw({problem, [definitions, Section, Index], Cause})
     || {Section, Check} <- Checks,
        Entries <- [maps:get(Section, Definitions, [])],
        {Index, Entry} <- lists:zip(lists:seq(0, length(Entries) - 1), Entries),
        Cause <- [Check(Entry)],
        Cause /= ok
    ].

%% Run those steps of a broker's boot that only register a validator or a type.
register_types(Enabled) ->
    {ok, _} = rabbit_registry:start_link(),
    application:set_env(rabbit, feature_flags_file, "/nonexistent"),
    NeedBroker = [exchange_decorator, queue_decorator, channel_interceptor],
    [
        catch apply(Module, register, Arguments)
     || App <- Enabled,
        lists:prefix("rabbit", atom_to_list(App)),
        Beam <- filelib:wildcard(filename:join(code:lib_dir(App), "ebin/*.beam")),
        {ok, {_, [{attributes, Attributes}]}} <- [beam_lib:chunks(Beam, [attributes])],
        {rabbit_boot_step, Steps} <- Attributes,
        {_, Step} <- Steps,
        {mfa, {Module, register, Arguments}} <- Step,
        Arguments == [] orelse not lists:member(hd(Arguments), NeedBroker)
    ].

check_policy(#{<<"name">> := Name, <<"vhost">> := Vhost} = Policy) ->
    Given = maps:with([<<"pattern">>, <<"definition">>, <<"priority">>, <<"apply-to">>], Policy),
    Terms = maps:to_list(maps:merge(#{<<"priority">> => 0}, Given)),
    Results = lists:flatten([rabbit_policy:validate(Vhost, <<"policy">>, Name, Terms, none)]),
    case [io_lib:format(Format, Arguments) || {error, Format, Arguments} <- Results] of
        [] -> ok;
        [Cause | _] -> ["cannot load the policy '", Name, "': ", Cause]
    end.

check_exchange(#{<<"type">> := Type}) when is_binary(Type) ->
    check_registered(exchange, Type, "exchange type");
check_exchange(_) ->
    "needs the exchange's `type`".

check_parameter(#{<<"component">> := Component}) when is_binary(Component) ->
    check_registered(runtime_parameter, Component, "component");
check_parameter(_) ->
    "needs the parameter's `component`".

check_registered(Class, Name, Noun) ->
    case [ok || {Known, _} <- rabbit_registry:lookup_all(Class), atom_to_binary(Known) == Name] of
        [] -> ["has no ", Noun, " '", Name, "'; if a plugin adds it, list that in `plugins`"];
        _ -> ok
    end.

check_queue(#{<<"name">> := Name, <<"arguments">> := #{<<"x-queue-type">> := Type} = Arguments}) ->
    Modules = #{
        <<"classic">> => rabbit_classic_queue,
        <<"quorum">> => rabbit_quorum_queue,
        <<"stream">> => rabbit_stream_queue
    },
    Takes = maps:map(fun(_, Module) -> maps:get(queue_arguments, Module:capabilities()) end, Modules),
    Known = lists:append(maps:values(Takes)),
    %% Feature flags are off here, and one of them gives classic queues a leader locator.
    Own = [<<"x-queue-type">>, <<"x-queue-leader-locator">> | maps:get(Type, Takes, Known)],
    case [Key || Key <- maps:keys(Arguments), lists:member(Key, Known), not lists:member(Key, Own)] of
        [] -> ok;
        [Key | _] -> ["takes no ", Key, " on '", Name, "', which is a ", Type, " queue here"]
    end;
check_queue(_) ->
    ok.
