let[@inline never] spin until =
  while Sys.time () < until do
    for step = 1 to 500_000 do ignore (Sys.opaque_identity step) done
  done

let[@inline never] ( <@> ) from seconds =
  while Sys.time () < from +. seconds do
    for step = 1 to 400_000 do ignore (Sys.opaque_identity step) done
  done

let () =
  List.iter spin [ 0.15 ];
  0.15 <@> 0.15
